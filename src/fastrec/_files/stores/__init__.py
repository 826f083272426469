"""The stores behind URLs. `remote.store_for` chooses among them."""
