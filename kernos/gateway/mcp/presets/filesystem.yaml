# @modelcontextprotocol/server-filesystem. `takes` lists the arguments that an entry was written for.
server: secure-filesystem-server
connector: fs
notes:
  - A tool that walks or moves a tree is refused as protected_target if the tree holds a protected file, such as .env.
tools:
  read_file: &read
    takes: [path, head, tail]
    writes: false
    scopes: &file [{from: path, arg: path}]
  read_text_file: *read
  read_media_file: {takes: [path], writes: false, scopes: *file}
  get_file_info: {takes: [path], writes: false, scopes: *file}
  read_multiple_files: {takes: [paths], writes: false, scopes: [{from: path, arg: paths}]}
  list_directory: {takes: [path], writes: false, scopes: &folder [{from: path, arg: path, as: directory}]}
  list_directory_with_sizes: {takes: [path, sortBy], writes: false, scopes: *folder}
  directory_tree: {takes: [path, excludePatterns], writes: false, scopes: &tree [{from: path, arg: path, as: tree}]}
  search_files: {takes: [path, pattern, excludePatterns], writes: false, scopes: *tree}
  list_allowed_directories: {takes: [], writes: false, scopes: none}
  write_file: {takes: [path, content], writes: true, scopes: *file}
  edit_file: {takes: [path, edits, dryRun], writes: true, scopes: *file}
  create_directory: {takes: [path], writes: true, scopes: *folder}
  move_file:
    takes: [source, destination]
    writes: true
    # The source may be a folder, and then a whole tree arrives at the destination.
    scopes: [{from: path, arg: source}, {from: path, arg: destination}, {from: path, arg: destination, as: tree}]
    args:
      properties:
        # Renaming a prepared folder to one of these would bring protected files into being.
        destination: {not: {pattern: '(?i)/(\.config(/gh)?|\.local(/share)?|\.cargo|\.docker|Library)$'}}
