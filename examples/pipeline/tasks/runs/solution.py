def runs(text):
    raise NotImplementedError
