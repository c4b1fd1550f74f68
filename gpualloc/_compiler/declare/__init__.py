"""From one declaration of a container to its types, its compiled code and its simulator form."""
