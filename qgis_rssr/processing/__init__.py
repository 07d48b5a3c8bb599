"""The Processing provider `rssr` and its algorithms."""
