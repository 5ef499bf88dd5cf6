site_name: evohash
site_description: Find the nearest neighbours of vectors and pictures, and learn short binary codes for them.

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  features: [navigation.tabs, navigation.footer, content.code.copy]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [styles/tables.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
  - Guides:
      - guides/search-embeddings.md
      - guides/compress.md
      - guides/filter-by-fields.md
      - guides/langchain.md
      - guides/update-a-collection.md
      - guides/use-a-database.md
      - guides/find-duplicate-photos.md
      - guides/train-a-model.md
      - guides/compare-methods.md
      - guides/your-own-method.md
      - guides/read-files.md
      - guides/large-inputs.md
  - Reference:
      - reference/installing.md
      - Python:
          - reference/python.md
          - reference/hashers.md
          - reference/collections.md
          - reference/fields.md
      - Command line:
          - reference/commands.md
          - reference/command-output.md
          - Protocols and measures: reference/bench.md
      - Files:
          - reference/files.md
          - reference/pictures.md
          - reference/exports.md
          - reference/stored-formats.md
      - reference/limits.md
      - reference/glossary.md
  - How it works:
      - how-it-works/methods.md
      - how-it-works/rank-hash.md
      - how-it-works/ece.md
      - how-it-works/s3plh.md
      - how-it-works/cells.md
      - how-it-works/search.md
      - how-it-works/storage.md
      - how-it-works/pictures.md
      - how-it-works/architecture.md
  - Measurements:
      - Machines, method and data: measurements/index.md
      - measurements/methods.md
      - measurements/learners.md
      - measurements/cells.md
      - measurements/search.md
      - measurements/databases.md
      - measurements/collections.md
      - measurements/pictures.md
      - measurements/scale.md
