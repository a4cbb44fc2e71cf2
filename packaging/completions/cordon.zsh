#compdef cordon
# Completion for zsh. cordon itself says what may come next.

local -a answer whole unfinished
local line word meaning
answer=("${(@f)$(${(Q)words[1]/#\~\//$HOME/} help --complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
[[ $answer[1] == command* ]] || compset -P 1 '--[^=]#='

case $answer[1] in
files) _files ;;
folders) _files -/ ;;
command*)
	shift ${answer[1]#* } words
	((CURRENT -= ${answer[1]#* }))
	_normal
	;;
words)
	for line in $answer[2,-1]; do
		word=${line%%$'\t'*}
		meaning=${line#*$'\t'}
		line=${word//:/\\:}${meaning:+:$meaning}
		if [[ $word == *[=:] ]]; then
			unfinished+=($line)
		else
			whole+=($line)
		fi
	done
	_describe cordon whole -- unfinished -S ''
	;;
esac
