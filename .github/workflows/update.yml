# For an operator's copy of Myelin: offers the latest Myelin as a pull request. It does nothing until
# the repository has the variable MYELIN_UPSTREAM. See docs/guide/upgrading.md.
name: Update Myelin

on:
  schedule:
    - cron: "41 5 * * 1"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

concurrency: update

jobs:
  update:
    if: vars.MYELIN_UPSTREAM != ''
    runs-on: ubuntu-latest
    timeout-minutes: 15
    env:
      UPSTREAM: ${{ vars.MYELIN_UPSTREAM }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-node@v4
        with:
          node-version-file: .nvmrc
      - run: npm ci --ignore-scripts
      - name: Commit the update
        run: |
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          git switch --create myelin-update
          node cli/update-copy.ts "$UPSTREAM"
      - name: Open the pull request
        run: |
          [ "$(git rev-parse HEAD)" != "$GITHUB_SHA" ] || exit 0
          git push --force origin myelin-update
          title=$(git log -1 --format=%s)
          body=$(git log -1 --format=%b)
          if [ "$(gh pr list --head myelin-update --json number --jq length)" = 0 ]; then
            gh pr create --base "$GITHUB_REF_NAME" --head myelin-update --title "$title" --body "$body"
          else
            gh pr edit myelin-update --title "$title" --body "$body"
          fi
