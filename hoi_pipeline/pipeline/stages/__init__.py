"""The stages that write a workspace, and the plan that orders them."""
