"""The abstract domain: values, their join, the heap and unification. It reads no syntax."""
