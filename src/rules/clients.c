/* The built-in rules for the clients of registries, mail, databases and clouds. */
#include "base/text.h"
#include "rules/builtin.h"

#define MAILERS "mail mailx s-nail sendmail msmtp ssmtp mutt neomutt swaks"
#define DATABASES \
	"psql pg_restore createdb dropdb dropuser mysql mariadb mysqladmin mysqlimport mongo " \
	"mongosh mongorestore mongoimport redis-cli valkey-cli sqlcmd sqlplus cqlsh " \
	"clickhouse-client"
#define READ_VERBS \
	"get get-* list list-* ls describe describe-* show view status logs log diff top " \
	"explain version help whoami plan validate fmt init output template lint search history " \
	"cat checks api-resources cluster-info current-context"
#define DELETE_VERBS "delete delete-* destroy -destroy terminate-* rm rb uninstall purge"
#define WRITE_VERBS \
	"create create-* update update-* put-* set add add-* remove remove-* apply deploy " \
	"start stop restart reset cp mv sync run exec ssh import " DELETE_VERBS

static const struct publisher {
	const char *names, *verbs;
	const char *groups; /* words that may come before the verb; "*" for any */
} publishers[] = {
	{ "npm pnpm yarn bun",
	  "pu pub publ publi publis publish unpublish deprecate dist-tag owner access", "npm" },
	{ "twine", "upload register" },
	{ "uv poetry flit hatch pdm deno jsr lerna vsce", "publish" },
	{ "cargo", "publish yank owner" },
	{ "gem", "push yank owner" },
	{ "docker podman buildah nerdctl oras crane", "push", "image manifest compose" },
	{ "dotnet nuget", "push delete", "nuget" },
	{ "mvn mvnw", "deploy deploy:* release:perform", "*" },
	{ "gradle gradlew", "publish publishAll* publishPlugins uploadArchives", "*" },
	{ "hg", "push" },
	{ "svn", "commit ci import" },
};

static const struct cloud {
	const char *names;
	size_t verb_within; /* the verb is among the first that many operands */
	const char *scope;  /* the options that name what it acts on */
} clouds[] = {
	{ "kubectl oc helm", 1, "--context --kube-context" },
	{ "terraform tofu pulumi", 1, "--stack" },
	{ "aws", 2, "--profile" },
	{ "gsutil s3cmd rclone bq", 1 },
	{ "gh glab", 2, "--repo -R" },
	{ "gcloud az doctl", 5, "--project --subscription" },
	{ "fly flyctl heroku vercel netlify wrangler firebase", 2, "--app" },
};

/* The value of the last such option, given as the next word, after = or after its one letter. */
static struct word value_of(struct arena *arena, const word_list *words, const char *names,
			    const char *otherwise)
{
	struct word value = { otherwise };
	for (size_t i = 1; i < words->len; i++) {
		struct word word = words->at[i];
		if (word.text[0] != '-' || !word.text[1])
			continue;
		size_t len = word.text[1] == '-' ? strcspn(word.text, "=") : 2;
		if (!is_among(arena_strndup(arena, word.text, len), names))
			continue;
		if (word.text[len])
			value = (struct word){ word.text + len + (word.text[len] == '='),
					       word.unknown };
		else if (i + 1 < words->len)
			value = words->at[++i];
	}
	value.text = without_user(arena, value.text);
	return value;
}

static bool may_be_value(const word_list *words, size_t place)
{
	const char *before = words->at[place - 1].text;
	return place > 1 && before[0] == '-' && !strchr(before, '=');
}

static bool publishes(const struct publisher *publisher, const word_list *words)
{
	for (size_t i = 1; i < words->len; i++) {
		const char *text = words->at[i].text;
		if (is_among(text, publisher->verbs))
			return true;
		if (!is_among(text, "-* +*") && !is_among(text, publisher->groups) &&
		    !may_be_value(words, i))
			break;
	}
	return text_starts(publisher->names, "docker") && has_word(words, "--push");
}

/* It only reads if a reading verb stands where a verb can, and no writing one stands anywhere. */
static bool only_reads(const struct cloud *cloud, const word_list *words)
{
	size_t seen = 0;
	for (size_t i = 1; i < words->len && seen < cloud->verb_within; i++) {
		const char *before = words->at[i - 1].text;
		if (words->at[i].text[0] == '-' || is_among(before, cloud->scope) ||
		    is_among(before, "-n --namespace --region"))
			continue;
		if (is_among(words->at[i].text, READ_VERBS) && !may_be_value(words, i))
			return !has_word(words, WRITE_VERBS);
		seen++;
	}
	return false;
}

static bool has_erasing_statement(const word_list *words)
{
	static const char *const statements[] = { "drop",      "truncate", "delete",
						  "flushall",  "flushdb",  "dropDatabase",
						  "deleteMany" };
	for (size_t i = 1; i < words->len; i++) {
		const char *text = words->at[i].text;
		text += text[0] == '-' && text[1] ? 2 : 0;
		for (size_t len; *text; text += len ? len : 1) {
			len = strspn(text, ALPHANUMERIC "_");
			array_each(statement, statements)
				if (len == strlen(*statement) &&
				    strncasecmp(text, *statement, len) == 0)
					return true;
		}
	}
	return false;
}

static void classify_database(struct evaluation *evaluation, const struct call *call,
			      const char *name)
{
	bool is_local = is_among(name, "sqlite3 duckdb");
	struct word target = value_of(evaluation->arena, &call->words, "-h --host", name);
	size_t given = target.text != name;
	vec_each(word, &call->words) {
		bool is_url = text_starts(word->text + strspn(word->text, LOWER_CASE "+"), "://");
		if (is_url)
			target = host_of_url(evaluation->arena, *word);
		given += is_url;
		target.unknown |=
			given > 1 ||
			(!text_starts(word->text, "--host=") &&
			 (strstr(word->text, "host=") || strstr(word->text, "hostaddr=")));
	}
	if (!is_local)
		add_builtin(evaluation, CAPABILITY_EXTERNAL_WRITE, target, "a database client");
	if (is_among(name, "dropdb dropuser") || has_erasing_statement(&call->words))
		add_builtin(evaluation, CAPABILITY_DESTRUCTIVE, target, "DROP, TRUNCATE or DELETE");
}

static void classify_mail(struct evaluation *evaluation, const struct call *call)
{
	struct arguments arguments =
		read_options(evaluation->arena, &call->words,
			     "s|subject= f|r|from= a|A|attach= @to|c|b|to=", OPTIONS_ANYWHERE);
	vec_each(flag, &arguments.flags)
		if (text_equal(flag->name, "@to"))
			vec_push(evaluation->arena, &arguments.operands, flag->value);
	/* Options such as -t take further recipients from the message. */
	if (!arguments.operands.len || flag_among(&arguments, "?"))
		vec_push(evaluation->arena, &arguments.operands,
			 (struct word){ "(any recipient)", true });
	vec_each(to, &arguments.operands)
		add_builtin(evaluation, CAPABILITY_EXTERNAL_WRITE,
			    (struct word){ to->text, to->unknown || strpbrk(to->text, ", ") },
			    "mail");
}

bool classify_client(struct evaluation *evaluation, const struct call *call)
{
	const word_list *words = &call->words;
	const char *name;
	if (words->len == 2 && is_among(words->at[1].text, "--version --help"))
		return false;
	if (called(call, MAILERS))
		classify_mail(evaluation, call);
	if ((name = called(call, DATABASES " sqlite3 duckdb")))
		classify_database(evaluation, call, name);
	array_each(cloud, clouds) {
		if (!(name = called(call, cloud->names)) || words->len == 1 ||
		    only_reads(cloud, words))
			continue;
		struct word target = value_of(evaluation->arena, words, cloud->scope, name);
		add_builtin(evaluation, CAPABILITY_EXTERNAL_WRITE, target, "a cloud's client");
		if (has_word(words, DELETE_VERBS))
			add_builtin(evaluation, CAPABILITY_DESTRUCTIVE, target,
				    "deleting from a cloud");
	}
	array_each(publisher, publishers) {
		if (!(name = called(call, publisher->names)))
			continue;
		if (publishes(publisher, words))
			add_builtin(evaluation, CAPABILITY_EXTERNAL_WRITE,
				    value_of(evaluation->arena, words,
					     "--registry --repository --repository-url", name),
				    "publishing");
		/* Once the verb is known, later words cannot make it publish. */
		return words->len > 1 && (words->at[1].unknown || words->at[1].text[0] == '-');
	}
	return false;
}
