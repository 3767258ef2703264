import unittest

from leap import is_leap


class Tests(unittest.TestCase):
    def test_every_fourth_year(self):
        self.assertEqual(is_leap(2024), True)

    def test_a_century(self):
        self.assertEqual(is_leap(1900), False)

    def test_every_fourth_century(self):
        self.assertEqual(is_leap(2000), True)
