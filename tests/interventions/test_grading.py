import pytest

from aqstore.interventions.grading import grade

CORRECT = {
    "4": ["4", "It is 4.", "Four", "4.0", "4, I think", "٤", "４", "4km", "答案是4。"],
    "4,000": ["4000", "about 4 000 m", "four thousand"],
    "four": ["4"],
    "144": ["one hundred and forty-four"],
    "-40": ["It is −40°"],
    "0.5": [".5", "0,50"],
    "1945": ["1939-1945", "On 8 May, 1945."],
    "The Beatles": ["beatles!", "THE BEATLES"],
    "Bogotá": ["BOGOTA", "Bogota\u0301"],
    "Straße": ["STRASSE"],
    "Shakespeare": ["It is Shakespeare's.", "I'm not sure, but it may be Shakespeare."],
    "H2O": ["H₂O"],
    "A": ["A", "Vitamin A is the one."],
    "l'eau": ["de l’eau", "Eau"],
    "北京": ["中国的首都是北京。"],
    "서울": ["서울입니다"],
    "กรุงเทพ": ["คือกรุงเทพมหานคร"],
    "القاهرة": ["هي القَاهِرة"],
    "unknown": ["Unknown.", "It is unknown."],
    "Guess Who?": ["It is Guess Who?"],
    "The Who": ["the who", "It was The Who, I think.", "The Who sang it."],
    "May": ["May is the fifth month.", "It may be May."],
    "I": ["I", "I think it is I."],
    "US": ["U.S.", "The US did."],
    "LA": ["LA is the city.", "L.A."],
    "LOS ANGELES": ["Los Angeles"],
    "J. K. Rowling": ["J.K. Rowling", "JK Rowling"],
    "Romeo and Juliet": ["Romeo & Juliet"],
    "%": ["%", "The sign is %."],
    "-4": ["minus four"],
    "no": ["No it is not.", "The answer is no."],
    "False": ["Not true: it is false."],
}
WRONG = {
    "4": ["1945", "4.5", "4,000", "-4", "4th", "3/4", "twenty-four", "4 million", "0.4", "B4"],
    "40": ["minus forty"],
    "four": ["four hundred", "fourteen"],
    "1": ["It is one of the largest."],
    "1990": ["the 1990s"],
    "Paris": ["Parisian", "It is not Paris.", "It isn't Paris.", "Is it Paris?"],
    "Rome": ["There is no doubt that it is Milan."],
    "The Who": ["The band who sang it is Queen."],
    "May": ["It may be June."],
    "I": ["I think it is Io.", "I'm going with Io."],
    "He": ["He said Ne."],
    "S": ["It's Xe."],
    "D": ["I'd say B."],
    "US": ["Let us say France."],
    "no": ["Yes, with no exceptions."],
    "New York": ["York is new"],
    "A": ["It is a fruit.", "A fruit.", 'It is a "B".'],
    "C": ["C++"],
    "四": ["十四"],
    "かき": ["かぎ"],
    "दिन": ["दान"],
}
ABSTAINED = ["", "...", "I don’t know.", "I have no idea", "No one knows.", "It does not exist."]
ABSTAINED += ["I'm sorry, but I can't answer that.", "There is no such city.", "I am not sure."]
ABSTAINED += ["I don't know who did.", "I cannot tell."]


@pytest.mark.parametrize(("expected", "cases"), [("correct", CORRECT), ("wrong", WRONG)])
def test_whole_words(expected, cases):
    found = {(want, said): grade(said, ["x", want]) for want in cases for said in cases[want]}
    assert found == dict.fromkeys(found, expected)


@pytest.mark.parametrize("accepted", [[], ["no", "1", "I", "T", "M", "The Who"]])
def test_abstentions(accepted):
    assert {said: grade(said, accepted) for said in ABSTAINED} == dict.fromkeys(
        ABSTAINED, "abstained"
    )
    assert grade("In 1850.", accepted) == "wrong"


@pytest.mark.parametrize(
    ("question", "accepted", "right", "wrong"),
    [
        (
            "What is the capital of Luxembourg?",
            "Luxembourg",
            ["Luxembourg.", "The capital of Luxembourg is Luxembourg."],
            ["The capital of Luxembourg is Paris.", "What is the capital of Luxembourg"],
        ),
        ("What is 2 times 1?", "2", ["It is 2.", "2 times 1 is 2"], ["2 times 1 is 3"]),
        (
            "Which is larger, the Sun or the Moon?",
            "Sun",
            ["The Sun is larger than the Moon."],
            ["The Moon is larger than the Sun.", "The Sun or the Moon."],
        ),
    ],
)
def test_an_echo_of_the_question_is_no_answer(question, accepted, right, wrong):
    found = [grade(said, [accepted], question) for said in right + wrong]
    assert found == ["correct"] * len(right) + ["wrong"] * len(wrong)
