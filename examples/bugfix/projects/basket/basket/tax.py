PERCENT = 20


def with_tax(cents):
    return cents + cents * PERCENT // 10
