"""`fastrec bench`: fastrec against TensorFlow's readers, on the same files in the same run."""
