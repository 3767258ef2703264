import unittest

from initials import initials


class Tests(unittest.TestCase):
    def test_two_names(self):
        self.assertEqual(initials("Ada Lovelace"), "AL")

    def test_a_name_in_lower_case(self):
        self.assertEqual(initials("grace hopper"), "GH")
