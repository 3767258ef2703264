"""`Codec`, and what it keeps beside a value's JSON so that the value comes back exactly."""
