import unittest

from solution import merge


class Tests(unittest.TestCase):
    def test_overlap(self):
        self.assertEqual(merge([[1, 3], [2, 5]]), [[1, 5]])
