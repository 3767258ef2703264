from weather.units import celsius


def report(fahrenheit):
    return f"{celsius(fahrenheit):.0f} C"
