project = "networking-fastsg"
html_show_copyright = False
highlight_language = "none"
