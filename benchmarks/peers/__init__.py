"""Scripts that run the products that kunbatch is compared with, each in a separate process."""
