# Bash completion for pg_furrow. It learns the commands and options from --help.

_pg_furrow()
{
	local tool=${1/#\~\//$HOME/} word=$2 option=$3 choices='' line
	local command='^pg_furrow ([a-z]+): '
	local entry='^ +((-.), )?(--[a-z-]+)(=[^ ]+)? +([^(]*)'
	local list='^([a-z]+, )+[a-z]+ or [a-z]+ *$'

	if ((COMP_CWORD == 1)); then
		choices='--help --version'
		while IFS= read -r line; do
			[[ $line =~ $command ]] && choices+=" ${BASH_REMATCH[1]}"
		done < <("$tool" --help 2>/dev/null)
		mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
		return
	fi

	# Bash cuts --format=csv into three words.
	[[ $option == = ]] && option=${COMP_WORDS[COMP_CWORD - 2]}

	while IFS= read -r line; do
		[[ $line =~ $entry ]] || continue
		local letter=${BASH_REMATCH[2]} name=${BASH_REMATCH[3]}
		local value=${BASH_REMATCH[4]} help=${BASH_REMATCH[5]}

		if [[ $value && $option && ($option == "$name" || $option == "$letter") ]]; then
			choices=''
			if [[ $value == =FILE || $value == =PATH ]]; then
				compopt -o default
			elif [[ $help =~ $list ]]; then
				choices=${help/ or / }
			fi
			break
		fi
		choices+=" $name"
	done < <("$tool" "${COMP_WORDS[1]}" --help 2>/dev/null)
	mapfile -t COMPREPLY < <(compgen -W "${choices//,/}" -- "$word")
}

complete -F _pg_furrow pg_furrow
