"""Files that we write: stored pools, and outputs that appear whole or not at all."""
