# Publishes `make site` on GitHub Pages. Choose "GitHub Actions" as the source under Settings > Pages.
# Colab opens notebooks from a branch alone, so they also go to the branch `site-notebooks`, which each run replaces.
name: Site

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency: pages

jobs:
  build:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pages: read
    steps:
      - uses: actions/checkout@v4
      - id: pages
        uses: actions/configure-pages@v5
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install torch's smaller CPU build
        run: |
          python -m venv .venv
          .venv/bin/pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
      - run: make site
        env:
          ADDRESS: ${{ steps.pages.outputs.base_url }}
          ON_GITHUB: https://github.com/${{ github.repository }}/tree/site-notebooks
      - uses: actions/upload-pages-artifact@v3
        with:
          path: build/site
      - uses: actions/upload-artifact@v4
        with:
          name: notebooks
          path: build/site/downloads/*.ipynb

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v4

  notebooks:
    needs: publish
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - run: git switch --orphan site-notebooks
      - uses: actions/download-artifact@v4
        with:
          name: notebooks
      - run: |
          git add ./*.ipynb
          git -c user.name="$GITHUB_ACTOR" -c user.email="$GITHUB_ACTOR@users.noreply.github.com" commit -m "Publish the notebooks of $GITHUB_SHA"
          git push --force origin site-notebooks
