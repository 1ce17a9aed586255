# Makes the man page: awk -v version=VERSION -f man.awk HELP TEMPLATE
#
# HELP is the output of "pg_furrow --help". Its commands and options take the
# place of the template's line @COMMANDS@.

function roff(text)
{
	gsub(/-/, "\\-", text)
	return text
}

function sentence(text)
{
	return roff(toupper(substr(text, 1, 1)) substr(text, 2)) "."
}

function add(line)
{
	commands = commands line "\n"
}

NR == FNR && /^pg_furrow [a-z]+: / {
	add(".SS " $1 " " substr($2, 1, length($2) - 1))
	add(sentence(substr($0, index($0, ": ") + 2)))
}

NR == FNR && /^For every command:/ {
	add(".SS For every command")
}

NR == FNR && /^ +-/ {
	letter = $1 ~ /,$/ ? "\\fB" roff(substr($1, 1, 2)) "\\fR, " : ""
	form = letter == "" ? $1 : $2
	value = split(form, part, "=") > 1 ? "=\\fI" part[2] "\\fR" : ""
	help = substr($0, index($0, form) + length(form))
	sub(/^ +/, "", help)
	add(".TP")
	add(letter "\\fB" roff(part[1]) "\\fR" value)
	add(roff(help))
}

NR == FNR {
	next
}

$0 == "@COMMANDS@" {
	printf "%s", commands
	next
}

{
	sub(/@VERSION@/, version)
	print
}

END {
	if (commands == "") {
		print "man.awk: pg_furrow --help listed no commands" >"/dev/stderr"
		exit 1
	}
}
