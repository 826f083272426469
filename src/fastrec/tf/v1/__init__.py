"""What needs a tf.compat.v1.Session: queues, their runners, and the state saver."""
