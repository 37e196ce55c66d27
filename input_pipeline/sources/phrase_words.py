"""The lists of English words from which the phrase rules tell a word's part in a photograph's caption."""


def _words(text: str) -> frozenset[str]:
    """Splits a list at its spaces. An underscore joins the words of one entry."""
    return frozenset(entry.replace("_", " ") for entry in text.split())


SINGULAR_DETERMINERS = _words("a an one another this each every")
POSSESSIVES = _words("his her its their my our your")
PLURAL_DETERMINERS = _words(
    "two three four five six seven eight nine ten eleven twelve 2 3 4 5 6 7 8 9 10 several many few multiple numerous "
    "these those both"
)
DETERMINERS = SINGULAR_DETERMINERS | PLURAL_DETERMINERS | POSSESSIVES | _words("the some other")
PRONOUNS = _words("it him them himself herself itself themselves something someone somebody each_other one_another")

PREPOSITIONS = _words(
    "in on with at to through down over by into near for from out off around behind outside along across under towards "
    "toward beside above onto against during after inside between past below underneath beneath atop amidst amid among "
    "upon within without alongside up before beyond like in_front_of on_top_of next_to out_of off_of close_to "
    "inside_of outside_of ahead_of away_from full_of"
)
AUXILIARIES = _words("is are was were being be been")
PLURAL_AUXILIARIES = _words("are were")
INFINITIVE_MARKS = _words("about_to ready_to")  # and "to" itself, where a verb follows
RELATIVES = _words("that who which")
SIMULTANEOUS = _words("while whilst as")
ADVERBS = _words(
    "together outdoors indoors nearby alone high fast barefoot underwater downhill uphill airborne away back forward "
    "backwards sideways upside_down upside-down side_by_side headfirst overhead ahead asleep playfully happily quickly "
    "intently carefully quietly slowly closely peacefully gracefully excitedly joyfully neatly"
)
# The rules do not follow a sentence past any of these.
OTHER_FUNCTION_WORDS = _words(
    "he she they there here we you i or but so if not no nor than then where when what how because though although "
    "until all just also almost about ready can could will would may might it's that's there's they're he's she's "
    "whose well both still only too either next upside"
)

COLOURS = _words("black white brown red blue green yellow orange pink purple gray grey tan beige silver gold maroon")
ADJECTIVES = COLOURS | _words(
    "large small big little tall short long young old older younger elderly huge tiny giant dark bright colorful "
    "colored multicolored blond blonde wooden empty open closed full busy crowded wet dry dirty clean very pretty cute "
    "beautiful nice happy modern new fresh lush grassy snowy sandy rocky sunny cloudy fluffy furry shaggy striped "
    "plaid shirtless lone single double different various assorted same close low wide narrow shiny messy fancy "
    "delicious healthy hot cold smaller larger bigger asian professional antique vintage blurry clear round visible"
)

PEOPLE = _words(
    "man woman boy girl person child kid guy lady baby toddler adult teenager gentleman player skier surfer rider "
    "skateboarder snowboarder skater biker cyclist bicyclist motorcyclist hiker climber batter pitcher catcher umpire "
    "chef worker officer policeman soldier bride groom mother father vendor athlete pedestrian people men women "
    "children ladies babies couple family crowd friend spectator passenger"
)
ANIMALS = _words(
    "dog puppy puppies cat kitten horse pony cow bull calf sheep lamb elephant bear zebra giraffe bird duck seagull "
    "pigeon parrot animal greyhound cattle"
)
CLOTHING = _words(
    "shirt t-shirt jacket coat suit tie dress hat cap helmet uniform wetsuit shorts pants jeans skirt sweater hoodie "
    "glasses sunglasses goggles scarf vest apron outfit costume clothes clothing gear bikini boots shoes gloves jersey "
    "collar attire"
)
BODY_PARTS = _words("hair beard mustache hand arm head face mouth leg foot feet eye tongue teeth shoulder paw lap back")
FEATURES = _words("hair blond-hair beard mustache dreadlocks ponytail pigtails mohawk")  # as in "a man with a beard"

IRREGULAR_PLURALS = _words("people men women children feet teeth geese cattle policemen gentlemen firemen police")
# "A group of men" and "a slice of pizza" are named by their second noun.
GROUPS = _words(
    "group crowd bunch couple pair herd flock pack team line row lot lots number set pile stack variety assortment "
    "collection trio family class handful series cluster"
)
PORTIONS = _words("piece slice body patch bit kind type sort stretch")
VIEWS = _words("photo picture image photograph view shot closeup close-up")  # as in "a photo of a dog"
# Alone, these say nothing of what is in a box.
VAGUE_HEADS = (PRONOUNS | DETERMINERS | PORTIONS | (GROUPS - _words("crowd couple team family"))) | _words(
    "ones others thing things object objects item items stuff area side top edge end middle front bottom part half "
    "background foreground distance air midair way day time scene view who groups everyone somebody rest right left "
    "first second third center surface"
)
# The last word of each of these would, alone, name something else or nothing.
COMPOUNDS = _words(
    "fire_hydrant teddy_bear hot_dog hot_dogs parking_lot parking_meter ice_cream tank_top tank_tops jungle_gym "
    "swim_trunks swimming_trunks bathing_suit bathing_suits wet_suit swim_suit traffic_light stop_light street_light "
    "stop_sign cell_phone german_shepherd german_shepherds golden_retriever border_collie rock_face cliff_face "
    "living_room dining_room dining_table cutting_board diving_board surf_board skate_board snow_board boogie_board "
    "wake_board life_jacket life_jackets life_vest life_vests hard_hat hard_hats stuffed_animal stuffed_animals "
    "mountain_range obstacle_course golf_course golf_club half_pipe hula_hoop ski_lift roller_coaster cotton_candy "
    "light_saber water_wings frying_pan fishing_pole fishing_rod monkey_bars swing_set ball_pit zip_line flip_flops "
    "roller_skates ice_skates hind_legs remote_control wine_glass hair_drier hair_dryer potted_plant fire_truck "
    "palm_tree palm_trees christmas_tree amusement_park skate_park ferris_wheel toy_car tree_trunk face_paint "
    "drum_set trash_can polar_bear sports_ball baseball_bat baseball_glove tennis_racket lap_top bikini_top "
    "soccer_player football_player baseball_player basketball_player tennis_player hockey_player rugby_player "
    "soccer_players football_players baseball_players basketball_players hockey_players rugby_players "
    "shopping_cart swimming_pool parking_space boarding_pass french_fries counter_top table_top stove_top"
)
MODIFIERS_IN_S = _words("his its this sports christmas gas canvas jeans arts cordless numerous various texas adidas")
NOUNS_IN_ING = _words(
    "building clothing ceiling railing evening morning wedding king ring wing swing string spring thing something "
    "icing frosting topping painting awning dressing siding bedding lighting landing opening setting"
)

# These make a whole statement with nothing after them: "a dog running".
COMPLETE_VERBS = _words(
    "run jump stand sit walk play smile swim leap pose dance surf ski skate skateboard snowboard sleep laugh fly "
    "splash wrestle fight race hike jog sing cry bark graze park rest wait kneel crouch kayak rollerblade sled trot "
    "sprint yawn pray juggle cook eat read talk"
)
VERBS = COMPLETE_VERBS | _words(
    "wear hold look ride dress have carry climb catch do watch perform chase surround take hang try lay lie go swing "
    "cover make get overlook throw slide pull come lean shake drink bite blow fall drive point cross use hit kick "
    "gather push smoke attempt set see prepare kiss hug say dig roll stick face stare wave compete fill chew dive "
    "attach lick fetch put shoot flip grind wade enjoy show begin bend give spray paddle sniff feed pet balance move "
    "reach row practice work help raise bound seat appear tackle bounce float lead line grab paint pour spin pass "
    "crawl leave listen toss tie dribble travel turn touch retrieve tug drop pitch emerge follow wrap fish stretch "
    "speed open flap speak skip scale approach descend check relax lift sail share pick land stop operate decorate "
    "start serve twirl drag write crash block cheer examine observe draw guard place clean glide march squat cut "
    "wipe sell peek display embrace guide dangle hop top brush load stack perch mount slice contain bat board taxi "
    "tow stuff arrange locate shape pile type build"
)
WEARING_VERBS = _words("wear dress")
# After "a bus" or "a plate", these can only speak of that noun.
DESCRIBING_VERBS = _words("fill top park line decorate load stack stuff")
# What these say is not whole until the place follows: "puts a hand on the table".
PLACING_VERBS = _words("put place set stick lay rest have get give")
IRREGULAR_PASTS = {
    "held": "hold",
    "made": "make",
    "thrown": "throw",
    "caught": "catch",
    "ridden": "ride",
    "driven": "drive",
    "drawn": "draw",
    "taken": "take",
    "seen": "see",
    "shown": "show",
    "stuck": "stick",
    "hung": "hang",
    "laid": "lay",
    "fed": "feed",
    "led": "lead",
    "bent": "bend",
    "built": "build",
}
