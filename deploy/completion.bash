# shellcheck shell=bash
# Completion for pgdyno. It reads commands, options and their choices from --help, so it fits any release.

_pgdyno() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} help words value
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then
    words="$("$1" --help 2>/dev/null | sed -n 's/^  \([a-z]\+\) .*/\1/p') --help --version"
  else
    help=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null) || return 0
    # Bash makes the = of --option=value a word of its own.
    if [[ $current == = ]]; then current=; elif [[ $previous == = ]]; then previous=${COMP_WORDS[COMP_CWORD - 2]}; fi
    if [[ $current == -* ]]; then
      words=$(sed -n 's/^  \(-.,\|   \) \(--[a-z-]\+\).*/\2/p' <<<"$help")
    elif [[ $previous =~ ^-[-a-zA-Z]+$ ]]; then
      value=$(sed -n "s/^ *\(-., $previous\|$previous\(, --[a-z-]\+\)\?\) \([^ ]\+\).*/\3/p" <<<"$help")
      # Words in capitals are placeholders, for which file names are offered.
      words=$(tr '|' '\n' <<<"$value" | grep -x '[a-z]\+')
    fi
  fi
  mapfile -t COMPREPLY < <(compgen -W "${words:-}" -- "$current")
}

complete -o default -F _pgdyno pgdyno
