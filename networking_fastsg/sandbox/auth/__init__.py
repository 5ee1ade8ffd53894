"""Who a caller is: Keystone, or a stand-in for it."""
