"""The rules that every public function applies to its arguments."""
