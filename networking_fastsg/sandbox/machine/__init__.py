"""What a cloud uses of the machine: namespaces, links, processes and folders."""
