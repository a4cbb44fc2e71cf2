/* The help and the reference page, from the tables. */
#include "base/text.h"
#include "cli/cli.h"

static const char *spelling_of(struct arena *arena, const struct option *option)
{
	return arena_printf(arena, "%s--%s%s%s",
			    option->letter ? arena_printf(arena, "-%c, ", option->letter) : "",
			    option->name, option->value ? " " : "",
			    option->value ? option->value : "");
}

static void print_options(option_set chosen, bool as_table)
{
	auto_arena struct arena arena = { 0 };
	if (chosen)
		fputs(as_table ? "\n| Option | Meaning |\n|---|---|\n" : "\nOptions:\n", stdout);
	for (size_t id = 0; id < OPTION_COUNT; id++)
		if (chosen >> id & 1 && options[id].help)
			printf(as_table ? "| `%s` | %s |\n" : "  %-24s %s\n",
			       spelling_of(&arena, &options[id]), options[id].help);
}

void print_overview(FILE *out)
{
	fputs("cordon runs work that you do not fully trust in a sandbox.\n\n"
	      "Usage: cordon COMMAND [OPTIONS]\n\nCommands:\n",
	      out);
	each_command(command)
		fprintf(out, "  %-13s %s\n", command->name, command->help);
	fputs("\nTry `cordon run -- make test`, or `cordon COMMAND --help`.\n"
	      "RUN is an id, the start of one, a --name, or `last`.\n",
	      out);
}

void print_group(FILE *out, const char *group)
{
	fprintf(out, "Usage: cordon %s COMMAND [OPTIONS]\n\nCommands:\n", group);
	each_command(command)
		if (text_starts(command->name, group))
			fprintf(out, "  %-7s %s\n", command->name + strlen(group) + 1,
				command->help);
}

void print_command_help(const struct command *command)
{
	printf("Usage: cordon %s%s%s%s\n\n%s\n", command->name,
	       command->options ? " [OPTIONS]" : "", *command->words ? " " : "", command->words,
	       command->help);
	if (command->notes)
		printf("\n%s\n", command->notes);
	print_options(command->options, false);
	if (strstr(command->words, "RUN"))
		puts("\nRUN is an id, the start of one, a --name, or `last`.");
}

static void print_policy_options_taken(const struct command *command)
{
	const char *joint = ", except";
	if (!(command->options & WITH(POLICY)))
		return;
	fputs(" Takes the policy options", stdout);
	for (size_t id = 0; id < OPTION_COUNT; id++)
		if ((POLICY_OPTIONS & ~command->options) >> id & 1) {
			printf("%s `--%s`", joint, options[id].name);
			joint = " and";
		}
	putchar('.');
}

void print_reference(void)
{
	each_command(command) {
		printf("### `cordon %s%s%s`\n\n%s", command->name, *command->words ? " " : "",
		       command->words, command->help);
		print_policy_options_taken(command);
		putchar('\n');
		if (command->notes)
			printf("\n%s\n", command->notes);
		print_options(command->options & WITH(POLICY) ? command->options & ~POLICY_OPTIONS
							      : command->options,
			      true);
		putchar('\n');
	}
	puts("### Policy options");
	print_options(POLICY_OPTIONS, true);
}
