import re


def words(text):
    return re.findall("[a-z]+", text.lower())
