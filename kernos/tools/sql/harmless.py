"""Built-in functions that compute from their arguments (or the clock, or chance) and touch nothing."""

from kernos.tools.sql.walk import words

_EVERYWHERE = words("""
    abs acos asin atan atan2 avg ceil ceiling coalesce concat concat_ws cos count cume_dist date degrees dense_rank exp
    first_value floor format lag last_value lead length ln log log10 lower ltrim max min mod nth_value ntile nullif
    octet_length percent_rank pi pow power radians rank replace round row_number rtrim sign sin sqrt substr substring
    sum tan time trim upper json_object
""")

POSTGRES = (_EVERYWHERE - {"coalesce", "nullif", "trim"}) | words("""
    any_value array_agg bit_and bit_or bit_xor bool_and bool_or corr covar_pop covar_samp every mode percentile_cont
    percentile_disc range_agg range_intersect_agg regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope
    regr_sxx regr_sxy regr_syy stddev stddev_pop stddev_samp string_agg var_pop var_samp variance xmlagg

    acosd acosh asind asinh atan2d atand atanh cbrt cosd cosh cot cotd div erf erfc factorial gcd lcm min_scale random
    random_normal scale sind sinh tand tanh trim_scale trunc width_bucket num_nonnulls num_nulls

    ascii bit_count bit_length btrim char_length character_length chr convert convert_from convert_to decode encode
    get_bit get_byte initcap is_normalized left like_escape lpad md5 normalize overlay parse_ident position quote_ident
    quote_literal quote_nullable regexp_count regexp_instr regexp_like regexp_match regexp_matches regexp_replace
    regexp_split_to_array regexp_split_to_table regexp_substr repeat reverse right rpad set_bit set_byte sha224 sha256
    sha384 sha512 similar_to_escape split_part starts_with string_to_array string_to_table strpos to_ascii to_bin
    to_hex to_oct translate unistr

    age clock_timestamp date_add date_bin date_part date_subtract date_trunc extract isfinite justify_days
    justify_hours justify_interval make_date make_interval make_time make_timestamp make_timestamptz now overlaps
    statement_timestamp timeofday timezone to_char to_date to_number to_timestamp transaction_timestamp

    array_append array_cat array_dims array_fill array_length array_lower array_ndims array_position array_positions
    array_prepend array_remove array_replace array_sample array_shuffle array_to_string array_upper cardinality
    generate_series generate_subscripts trim_array unnest

    array_to_json row_to_json to_json to_jsonb json_agg json_agg_strict json_array_elements json_array_elements_text
    json_array_length json_build_array json_build_object json_each json_each_text json_extract_path
    json_extract_path_text json_object_agg json_object_keys json_populate_record json_populate_recordset
    json_strip_nulls json_to_record json_to_recordset json_typeof jsonb_agg jsonb_agg_strict jsonb_array_elements
    jsonb_array_elements_text jsonb_array_length jsonb_build_array jsonb_build_object jsonb_concat jsonb_contains
    jsonb_each jsonb_each_text jsonb_exists jsonb_exists_all jsonb_exists_any jsonb_extract_path
    jsonb_extract_path_text jsonb_insert jsonb_object jsonb_object_agg jsonb_object_keys jsonb_path_exists
    jsonb_path_exists_tz jsonb_path_match jsonb_path_match_tz jsonb_path_query jsonb_path_query_array
    jsonb_path_query_array_tz jsonb_path_query_first jsonb_path_query_first_tz jsonb_path_query_tz
    jsonb_populate_record jsonb_populate_recordset jsonb_pretty jsonb_set jsonb_set_lax jsonb_strip_nulls
    jsonb_to_record jsonb_to_recordset jsonb_typeof

    datemultirange daterange int4multirange int4range int8multirange int8range isempty lower_inc lower_inf multirange
    nummultirange numrange range_merge tsmultirange tsrange tstzmultirange tstzrange upper_inc upper_inf
    enum_first enum_last enum_range

    array_to_tsvector json_to_tsvector jsonb_to_tsvector numnode phraseto_tsquery plainto_tsquery querytree setweight
    strip to_tsquery to_tsvector ts_delete ts_filter ts_headline ts_rank ts_rank_cd tsquery_phrase tsvector_to_array
    websearch_to_tsquery

    abbrev broadcast family host hostmask inet_merge inet_same_family masklen netmask network set_masklen
    area box center circle diameter height isclosed isopen line lseg npoints path point polygon radius width
    xml_is_well_formed xmlcomment xmlexists xmltext xpath xpath_exists

    bool float4 float8 int2 int4 int8 interval money numeric text timestamp timestamptz varchar
    bernoulli system current_database current_schema current_schemas format_type gen_random_uuid hashtext
    pg_collation_for pg_column_size pg_input_is_valid pg_size_bytes pg_size_pretty pg_typeof system_user
    uuid_extract_timestamp uuid_extract_version version
""")

SQLITE_TABLE_FUNCTIONS = words("generate_series json_each json_tree jsonb_each jsonb_tree")

SQLITE = _EVERYWHERE | words("""
    group_concat median percentile percentile_cont percentile_disc string_agg total
    acosh asinh atanh cosh log2 random randomblob sinh tanh trunc
    char glob hex if ifnull iif instr like likelihood likely printf quote regexp soundex typeof unhex unicode unistr
    unistr_quote unlikely zeroblob
    current_date current_time current_timestamp datetime julianday strftime timediff unixepoch
    changes last_insert_rowid sqlite_source_id sqlite_version total_changes
    bm25 highlight matchinfo offsets snippet

    json json_array json_array_length json_error_position json_extract json_group_array json_group_object json_insert
    json_patch json_pretty json_quote json_remove json_replace json_set json_type json_valid jsonb jsonb_array
    jsonb_extract jsonb_group_array jsonb_group_object jsonb_insert jsonb_object jsonb_patch jsonb_remove
    jsonb_replace jsonb_set
""")

MYSQL = _EVERYWHERE | words("""
    any_value bit_and bit_or bit_xor group_concat grouping std stddev stddev_pop stddev_samp var_pop var_samp variance
    bit_count conv cot crc32 greatest least log2 rand truncate
    cast convert if ifnull interval isnull

    ascii bin bit_length char char_length character_length charset coercibility collation elt export_set field
    find_in_set from_base64 hex insert instr lcase left locate lpad make_set mid oct ord position quote regexp_instr
    regexp_like regexp_replace regexp_substr repeat reverse right rpad soundex space strcmp substring_index to_base64
    ucase unhex weight_string

    adddate addtime convert_tz curdate current_date current_time current_timestamp curtime date_add date_format
    date_sub datediff day dayname dayofmonth dayofweek dayofyear extract from_days from_unixtime get_format hour
    last_day localtime localtimestamp makedate maketime microsecond minute month monthname now period_add period_diff
    quarter sec_to_time second str_to_date subdate subtime sysdate time_format time_to_sec timediff timestamp
    timestampadd timestampdiff to_days to_seconds unix_timestamp utc_date utc_time utc_timestamp week weekday
    weekofyear year yearweek

    json_array json_array_append json_array_insert json_arrayagg json_contains json_contains_path json_depth
    json_extract json_insert json_keys json_length json_merge_patch json_merge_preserve json_objectagg json_overlaps
    json_pretty json_quote json_remove json_replace json_schema_valid json_search json_set json_storage_size
    json_table json_type json_unquote json_valid json_value

    aes_decrypt aes_encrypt bin_to_uuid compress inet6_aton inet6_ntoa inet_aton inet_ntoa is_ipv4 is_ipv6 is_uuid md5
    random_bytes sha sha1 sha2 uncompress uuid uuid_to_bin
    point st_area st_asgeojson st_astext st_buffer st_contains st_distance st_distance_sphere st_geomfromgeojson
    st_geomfromtext st_intersects st_latitude st_length st_longitude st_srid st_within st_x st_y
    connection_id current_user database found_rows last_insert_id row_count schema session_user system_user user version
""")
