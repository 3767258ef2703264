import unittest

from paging import page_count


class Tests(unittest.TestCase):
    def test_full_pages(self):
        self.assertEqual(page_count(20, 10), 2)

    def test_a_partly_filled_page(self):
        self.assertEqual(page_count(21, 10), 3)

    def test_no_items(self):
        self.assertEqual(page_count(0, 10), 0)
