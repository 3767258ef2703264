import unittest

from solution import chunks


class Tests(unittest.TestCase):
    def test_a_short_last_chunk(self):
        self.assertEqual(chunks([1, 2, 3], 2), [[1, 2], [3]])

    def test_empty(self):
        self.assertEqual(chunks([], 3), [])
