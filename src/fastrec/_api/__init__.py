"""The public classes and functions: arguments, and delegation."""
