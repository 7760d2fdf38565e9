"""Precision, devices, and the one way in which a public function is called."""
