"""The `tf.train.Example` message: describing, parsing, inferring and encoding features."""
