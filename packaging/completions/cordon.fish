# Completion for fish. cordon itself says what may come next.

function __cordon_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l program (string replace -r '^~/' $HOME/ -- $words[1])
    set -l answer ($program help --complete $words[2..] "$typed" 2>/dev/null)
    set -l option (string match -r -- '^--[^=]+=' "$typed")
    set -l value (string replace -r -- '^--[^=]+=' '' "$typed")
    switch "$answer[1]"
        case files
            printf '%s\n' "$option"(__fish_complete_path "$value")
        case folders
            printf '%s\n' "$option"(__fish_complete_directories "$value")
        case 'command *'
            set -l first (math (string split ' ' $answer[1])[2] + 1)
            complete -C (string join ' ' -- (string escape -- $words[$first..]) "$typed")
        case words
            printf '%s\n' "$option"$answer[2..]
    end
end

complete -c cordon -f -a '(__cordon_complete)'
