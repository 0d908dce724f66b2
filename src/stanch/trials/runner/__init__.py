"""The process of one trial. It runs steps in batches, on the supervisor's orders, and is metered between them."""
