def initials(name):
    letters = [word[0].lower() for word in name.split()]
    return "".join(letters)
