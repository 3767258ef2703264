import unittest

from slug import slug


class Tests(unittest.TestCase):
    def test_words(self):
        self.assertEqual(slug("Hello, World"), "hello-world")

    def test_digits(self):
        self.assertEqual(slug("Top 10 tips"), "top-10-tips")
