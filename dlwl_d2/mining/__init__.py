"""Section 4.3: mining a large, noisily tagged pool for weakly labelled images."""
