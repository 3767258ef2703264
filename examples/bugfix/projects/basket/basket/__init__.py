from basket.tax import with_tax


def total(cents):
    return with_tax(sum(cents))
