# Prints the line that zsh makes of "$1" and a tab, with the completions in the current directory.
zmodload zsh/zpty
zpty shell zsh -f
zpty -w shell "fpath=(${(q)PWD} \$fpath); autoload compinit; compinit -uD"
zpty -w shell 'show() { print -r -- "<""$BUFFER>" }; zle -N show; bindkey "^B" show; print re""ady'
zpty -r shell output '*ready*'
zpty -wn shell "$1"$'\t\C-b'
zpty -r shell output '*<*>*'
print -r -- "$output"
