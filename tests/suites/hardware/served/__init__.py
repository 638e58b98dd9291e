"""These tests share one server and one agent, since an emulated guest takes long to start them."""
