import unittest

from duration import seconds


class Tests(unittest.TestCase):
    def test_seconds(self):
        self.assertEqual(seconds("45s"), 45)

    def test_minutes(self):
        self.assertEqual(seconds("2m"), 120)

    def test_hours(self):
        self.assertEqual(seconds("1h"), 3600)
