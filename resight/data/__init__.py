"""What every task's data has in common: images, splits and the checks on them."""
