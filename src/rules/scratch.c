/* The built-in rules spare the scratch space, as long as nothing that lasts can be in there. */
#include "base/path.h"
#include "base/text.h"
#include "rules/builtin.h"

static bool is_link(struct evaluation *evaluation, const struct call *call, struct word path)
{
	struct arena *arena = evaluation->arena;
	const char *parent = path_parent(arena, path.text), *name = path_name(path.text);
	struct word folder = path_target(evaluation, &call->setting, (struct word){ parent });
	return *name && !is_among(name, ". ..") &&
	       !text_equal(path_target(evaluation, &call->setting, path).text,
			   path_join(arena, folder.text, name));
}

void note_moves_and_links(struct evaluation *evaluation, const struct call *call)
{
	evaluation->makes_links |= called(call, "ln") != NULL;
	if (!called(call, "mv cp"))
		return;
	struct arguments arguments =
		read_options(evaluation->arena, &call->words,
			     "t|target-directory= S|suffix= s|symbolic-link", OPTIONS_ANYWHERE);
	word_list sources = arguments.operands;
	const struct flag *into = flag_among(&arguments, "t");
	if (!sources.len)
		return;
	struct word place = path_target(evaluation, &call->setting,
					into ? into->value : sources.at[--sources.len]);
	/* /tmp itself is no scratch space if a grant lies below it, but a new name there is. */
	place.text = path_join(evaluation->arena, place.text, "-");
	if (!place.unknown && !is_scratch(evaluation, place))
		return;
	if (called(call, "cp"))
		evaluation->makes_links |=
			flag_among(&arguments, "s") ||
			vec_any(source, &sources, is_link(evaluation, call, *source));
	else
		evaluation->decision.fills_scratch |= vec_any(
			source, &sources,
			!is_scratch(evaluation, path_target(evaluation, &call->setting, *source)));
}

void reconsider_spared(struct evaluation *evaluation)
{
	const struct inside *inside = evaluation->inside;
	if ((evaluation->makes_links || evaluation->decision.fills_scratch ||
	     inside->is_scratch_filled) &&
	    vec_any(share, inside->shares, share->source && share->write))
		vec_each(required, &evaluation->spared)
			add_required(evaluation, *required);
}
