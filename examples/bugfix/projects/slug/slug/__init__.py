from slug.words import words


def slug(title):
    return "-".join(words(title))
