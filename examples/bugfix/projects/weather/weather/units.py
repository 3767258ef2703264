def celsius(fahrenheit):
    return (32 - fahrenheit) * 5 / 9
