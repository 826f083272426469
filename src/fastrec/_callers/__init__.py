"""Who is looping over a stream, from the frameworks' public hooks. It imports none of them."""
