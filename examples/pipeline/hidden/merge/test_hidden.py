import unittest

from solution import merge


class Tests(unittest.TestCase):
    def test_any_order(self):
        self.assertEqual(merge([[6, 7], [1, 2]]), [[1, 2], [6, 7]])

    def test_touching(self):
        self.assertEqual(merge([[1, 2], [2, 3]]), [[1, 3]])

    def test_one_inside_another(self):
        self.assertEqual(merge([[1, 9], [2, 3]]), [[1, 9]])

    def test_empty(self):
        self.assertEqual(merge([]), [])
