"""What a run learned: findings gathered at the end of training, and the page that shows them."""
