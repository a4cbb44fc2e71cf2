#include "compose/variables.h"

#include "base/text.h"

#define NAME_CHARACTERS ALPHANUMERIC "_"

struct expansion {
	struct arena *arena;
	struct scope *scope;
	const char *at;
	struct error *err;
};

const char *variables_get(const variable_list *variables, const char *name)
{
	if (variables)
		vec_each(variable, variables)
			if (text_equal(variable->name, name))
				return variable->value;
	return NULL;
}

bool variables_put(struct arena *arena, variable_list *variables, const char *name,
		   const char *value)
{
	vec_each(variable, variables) {
		if (text_equal(variable->name, name)) {
			variable->value = value;
			return true;
		}
	}
	if (variables->len >= COMPOSE_MAX_ITEMS)
		return false;
	vec_push(arena, variables, (struct variable){ name, value });
	return true;
}

const char *scope_get(const struct scope *scope, const char *name)
{
	const char *value = variables_get(scope->first, name);
	return value ? value : variables_get(scope->second, name);
}

/* Here and below, out is NULL in a branch that is not taken, which is only passed over. */
static int emit(struct expansion *state, struct buf *out, const char *bytes, size_t len)
{
	if (!out)
		return 0;
	if (len > *state->scope->room)
		return fail(state->err, "with variables filled in, the values take more than %s",
			    format_size(COMPOSE_MAX_TEXT).text);
	*state->scope->room -= len;
	buf_add(out, bytes, len);
	return 0;
}

static const char *take_name(struct expansion *state)
{
	size_t len = strchr(DIGITS, *state->at) ? 0 : strspn(state->at, NAME_CHARACTERS);
	state->at += len;
	return len ? arena_strndup(state->arena, state->at - len, len) : NULL;
}

static int emit_variable(struct expansion *state, struct buf *out, const char *name)
{
	const char *value = scope_get(state->scope, name);
	if (!value && out && state->scope->unset.len < COMPOSE_MAX_FINDINGS)
		list_add_once(state->arena, &state->scope->unset, name);
	return value ? emit(state, out, value, strlen(value)) : 0;
}

static int expand(struct expansion *state, struct buf *out, int depth);

static int expand_braces(struct expansion *state, struct buf *out, int depth)
{
	auto_buf struct buf complaint = { 0 };
	const char *start = state->at - 2, *name = take_name(state);
	if (name && *state->at == '}') {
		state->at++;
		return emit_variable(state, out, name);
	}
	bool needs_text = *state->at == ':';
	char sign = state->at[needs_text];
	if (!name || !sign || !strchr("-+?", sign))
		return fail(state->err, "'%.40s' is no use of a variable; write $$ for a plain $",
			    start);
	if (depth == COMPOSE_MAX_NESTING)
		return fail(state->err, "variables are nested more than %d deep",
			    COMPOSE_MAX_NESTING);
	state->at += needs_text + 1;
	const char *value = scope_get(state->scope, name);
	bool is_set = value && (*value || !needs_text), is_taken = is_set == (sign == '+');
	if (expand(state, !is_taken || !out ? NULL : sign == '?' ? &complaint : out, depth + 1) < 0)
		return -1;
	if (*state->at != '}')
		return fail(state->err, "${%s has no closing brace", name);
	state->at++;
	if (out && is_taken && sign == '?')
		return fail(state->err, "the variable %s needs a value%s%.200s; add --env %s=VALUE",
			    name, complaint.len ? ": " : "", buf_text(&complaint), name);
	return is_taken || sign == '+' ? 0 : emit_variable(state, out, name);
}

/* Within braces, it stops at the one that closes them. */
static int expand(struct expansion *state, struct buf *out, int depth)
{
	for (size_t open = 0; *state->at && !(depth && !open && *state->at == '}');) {
		const char *first = state->at++, *name;
		int status;
		if (*first == '$' && *state->at == '{') {
			state->at++;
			status = expand_braces(state, out, depth);
		} else if (*first == '$' && (name = take_name(state))) {
			status = emit_variable(state, out, name);
		} else {
			state->at += *first == '$' && *state->at == '$';
			open += *first == '{';
			open -= *first == '}' && open;
			status = emit(state, out, first, 1);
		}
		if (status < 0)
			return -1;
	}
	return 0;
}

const char *interpolate(struct arena *arena, struct scope *scope, const char *text,
			struct error *err)
{
	auto_buf struct buf out = { 0 };
	struct expansion state = { arena, scope, text, err };
	return expand(&state, &out, 0) < 0 ? NULL : arena_strdup(arena, buf_text(&out));
}
