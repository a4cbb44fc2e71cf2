# Completion for bash, with bash-completion. cordon itself says what may come next.
# shellcheck shell=bash

# The place in COMP_WORDS, which is also split at = and :, of the word with this number.
_cordon_offset() {
	local before offset=0
	before=$(printf %s "${words[@]:0:$1}")
	while [[ $before && $offset -lt $COMP_CWORD ]]; do
		before=${before#"${COMP_WORDS[offset++]}"}
	done
	echo "$offset"
}

_cordon() {
	# shellcheck disable=SC2034 # _init_completion sets it
	local cur prev words cword answer line
	_init_completion -n =: || return
	mapfile -t answer < <("${1/#\~\//$HOME/}" help --complete "${words[@]:1:cword-1}" "$cur" 2>/dev/null)
	[[ $cur != --*=* ]] || cur=${cur#*=}
	case ${answer[0]-} in
	files) _filedir ;;
	folders) _filedir -d ;;
	command*) _command_offset "$(_cordon_offset "${answer[0]#* }")" ;;
	words)
		for line in "${answer[@]:1}"; do
			line=${line%%$'\t'*}
			# bash replaces only what follows the last = or :.
			[[ $line != "$cur"* ]] || COMPREPLY+=("${line#"${cur%"${cur##*[=:]}"}"}")
		done
		[[ ${COMPREPLY[0]-} != *[=:] ]] || compopt -o nospace
		;;
	esac
}

complete -F _cordon cordon
